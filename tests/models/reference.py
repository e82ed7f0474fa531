"""The paper's equations, one pair at a time, on PyG's own layers. It uses the weights of the network under test."""

import torch
from torch.func import functional_call
from torch.nn import functional
from torch_geometric.nn import GATConv, GCNConv, GINEConv, NNConv, Set2Set


def make_fake_uniform(x):
    """Replace a random draw by a function of `x`, which is the same in any memory layout."""
    return 0.5 + 0.45 * torch.sin(37 * x.detach())


def make_fake_normal(x):
    return 1.4 * torch.sin(53 * x.detach())


def apply_convolution(name, layer, x, edges, bonds):
    dim = x.shape[1]
    if name == "gin":
        conv = GINEConv(torch.nn.Identity())
        return layer.mlp(conv(x, edges, layer.bond(bonds)))
    if name == "gcn":
        return functional_call(GCNConv(dim, dim), {"lin.weight": layer.linear.weight, "bias": layer.bias}, (x, edges))
    if name == "gat":
        source, target = layer.attention.weight[:, None, None]
        weights = {"lin.weight": layer.linear.weight, "bias": layer.bias, "att_src": source, "att_dst": target}
        return functional_call(GATConv(dim, dim), weights, (x, edges))
    weights = {"lin.weight": layer.root.weight, "bias": layer.root.bias}
    total = functional_call(NNConv(dim, dim, torch.nn.Identity()), weights, (x, edges, layer.edge_network(bonds)))
    return layer.update(torch.cat([total.relu(), x], 1))


def encode_graph(config, encoder, graphs, index):
    nodes = slice(*graphs.node_offsets[index : index + 2])
    edges = torch.tensor(graphs.edges[slice(*graphs.edge_offsets[index : index + 2])]).long()
    x = encoder.embedding.labels.weight[torch.tensor(graphs.labels[nodes]).long() + encoder.embedding.offsets].sum(1)
    if encoder.embedding.values:
        x = x + encoder.embedding.values(torch.tensor(graphs.values[nodes]).double())
    if config.encoder == "mpnn":
        hidden = encoder.start(x).relu()
        for _ in range(config.layers):
            hidden = apply_convolution("mpnn", encoder.layer, hidden, edges[:, :2].T, encoder.layer.bonds[edges[:, 2]])
        return hidden + x
    layers = []
    for layer in encoder.layers:
        x = apply_convolution(config.encoder, layer, x, edges[:, :2].T, layer.bonds[edges[:, 2]]).relu()
        layers.append(x)
    return encoder.join(torch.cat(layers, 1))


def apply_set2set(readout, atoms):
    weights = {
        "lstm.weight_ih_l0": torch.cat([readout.from_query.weight / 4, readout.from_read.weight], 1),
        "lstm.weight_hh_l0": readout.from_query.weight * 3 / 4,
        "lstm.bias_ih_l0": readout.from_query.bias / 2,
        "lstm.bias_hh_l0": readout.from_query.bias / 2,
    }
    return functional_call(Set2Set(atoms.shape[1], 2).double(), weights, (atoms,))[0]


def apply_head(network, z1, z2):
    forward_output = network.head.mlp(torch.cat([z1, z2], 1))[:, 0]
    return (
        forward_output
        if network.spec.ordered
        else (forward_output + network.head.mlp(torch.cat([z2, z1], 1))[:, 0]) / 2
    )


def forward(network, pairs):
    """Return the ungated output, and every loss term."""
    config, branches = network.config, (network.get_branch(0), network.get_branch(1))
    h = [[], []]
    for ids in zip(pairs.first, pairs.second, strict=True):
        e1, e2 = (
            functional.normalize(encode_graph(config, branch.encoder, pairs.graphs, i))
            for branch, i in zip(branches, ids, strict=True)
        )
        interaction = e1 @ e2.T
        h[0].append(e1 if config.variant == "concat" else torch.cat([e1, interaction @ e2], 1))
        h[1].append(e2 if config.variant == "concat" else torch.cat([e2, interaction.T @ e1], 1))
    z = [
        torch.stack([apply_set2set(branch.set2set, atoms) for atoms in side])
        for branch, side in zip(branches, h, strict=True)
    ]
    target = torch.tensor(pairs.target)
    if pairs.spec.task == "binary":
        error = functional.binary_cross_entropy_with_logits
    else:
        error, target = functional.mse_loss, (target - network.target_scale[0]) / network.target_scale[1]
    output = apply_head(network, *z)
    terms = {"supervised": error(output, target)}
    for side in () if config.variant in ("cigin", "concat") else (0, 1) if config.symmetric else (0,):
        core, compression = apply_gate(config, branches[side], h[side])
        partner = z[1 - side]
        side_terms = {
            "prediction": error(apply_head(network, *((partner, core) if side else (core, partner))), target),
            "compression": compression,
        }
        if config.variant == "cgib":
            side_terms["partner"] = (branches[side].partner(core) - partner).square().mean()
        if config.variant == "cgib_cont":
            side_terms["partner"] = compute_contrastive_loss(core, partner, config.tau)
        terms |= {name: terms.get(name, 0) + value for name, value in side_terms.items()}
    information = terms.get("compression", 0) + terms.get("partner", 0)
    return output, terms | {"loss": terms["supervised"] + terms.get("prediction", 0) + config.beta * information}


def apply_gate(config, branch, molecules):
    compressed_dim = config.dim if config.variant == "ib_first" else 2 * config.dim
    hidden = branch.gate.hidden(torch.cat(molecules)[:, :compressed_dim])
    normed = (hidden - hidden.mean(0)) / (hidden.var(0, correction=0) + 1e-5).sqrt()
    logits = branch.gate.out((normed * branch.gate.norm.weight + branch.gate.norm.bias).relu())
    cores, bounds = [], []
    for atoms, p in zip(molecules, logits.split([len(atoms) for atoms in molecules]), strict=True):
        u = make_fake_uniform(p)
        keep_probability = torch.sigmoid(p + torch.log(u / (1 - u)))
        mu, sigma = atoms.detach().mean(0), atoms.detach().std(0, correction=0)
        noise = mu + sigma * (make_fake_uniform if config.authors else make_fake_normal)(atoms)
        cores.append(apply_set2set(branch.set2set, keep_probability * atoms + (1 - keep_probability) * noise))
        a, standard = (
            (1 - keep_probability).square().sum(),
            (keep_probability * (atoms - mu) / sigma.clamp_min(1e-3))[:, :compressed_dim],
        )
        if config.authors:
            bounds.append((a / 2 + standard.square().sum(0)).mean())
        else:
            bounds.append((-a.log() / 2 + a / (2 * len(atoms)) + standard.sum(0).square() / (2 * len(atoms))).mean())
    return torch.stack(cores), torch.stack(bounds).mean()


def compute_contrastive_loss(core, partner, tau):
    def compute_similarity(i, j):
        return torch.exp(functional.cosine_similarity(core[i], partner[j], dim=0) / tau)

    rows = range(len(core))
    return -sum(
        torch.log(compute_similarity(i, i) / sum(compute_similarity(i, j) for j in rows if j != i)) for i in rows
    ) / len(core)
