"""`python -m benchmarks.accuracy.explanations CHECK PATH [SPLIT]`: the figures of docs/explaining.md.

planted RUN   for a `demo` run, how often the largest effect is on a planted group
table FILE    writes a synthetic table whose target is a sum of group contributions
additive RUN  for a run on that table, the correlation of effects with those contributions
hydroxyl RUN  for a `combisolv` run, a hydroxyl group's effect in water and in hexane
gates RUN     how many of 100 untrained gates pass the gate's check
speed RUN     the CPU time to explain and draw a pair of drugs
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
import torch
from rdkit import Chem, RDConfig, rdBase

import graphtune
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.public.demo import FUNCTIONAL_GROUPS, find_ground_truth_atoms
from graphtune.models.cgib.bottleneck import Gate
from graphtune.tuner.store.run_directory import Run

HYDROXYL = "[OX2H][#6;!$(C=O)]"
CONTRIBUTIONS = {
    HYDROXYL: -3.0,
    FUNCTIONAL_GROUPS["acid"]: -4.0,
    FUNCTIONAL_GROUPS["amine"]: -2.0,
    FUNCTIONAL_GROUPS["nitro"]: 1.5,
    FUNCTIONAL_GROUPS["chloride"]: 1.0,
    FUNCTIONAL_GROUPS["ketone"]: -1.0,
    "[nX2]": 2.0,
}
SOLVENT_FACTORS = {"O": 1.0, "CO": 0.8, "CC#N": 0.6, "ClCCl": 0.4, "CCCCCC": 0.2}
SOLUTE_COUNT, NOISE_STD = 300, 0.1
IMATINIB = "Cc1ccc(NC(=O)c2ccc(CN3CCN(C)CC3)cc2)cc1Nc1nccc(-c2cccnc2)n1"
ATORVASTATIN = "CC(C)c1c(C(=O)Nc2ccccc2)c(-c2ccccc2)c(-c2ccc(F)cc2)n1CC[C@@H](O)C[C@@H](O)CC(=O)O"


def check_planted_groups(run: Path, split: str = "test") -> str:
    model, pairs, overlaps, is_contained = graphtune.load(run), _load_pairs(run).select_split(split), [], []
    for row in np.flatnonzero(pairs.target):
        first, second = pairs.names[pairs.first[row]], pairs.names[pairs.second[row]]
        largest = model.explain(first, second).pairs[0].effects[0]
        atoms = (
            find_ground_truth_atoms(first, second)
            if largest.molecule == "first"
            else find_ground_truth_atoms(second, first)
        )
        overlaps.append(largest.effect > 0 and bool(atoms.intersection(largest.atoms)))
        is_contained.append(largest.effect > 0 and atoms.issuperset(largest.atoms))
    return (
        f"In {len(is_contained)} positive pairs (synthetic labels), the largest effect is positive and on a planted "
        f"group in {np.mean(overlaps):.1%}, and on planted atoms only in {np.mean(is_contained):.1%}"
    )


def write_additive_table(file: Path) -> str:
    with rdBase.BlockLogs():
        supplier = Chem.SmilesMolSupplier(f"{RDConfig.RDDataDir}/NCI/first_5K.smi", "\t", titleLine=False)
        small_molecules = {
            Chem.MolToSmiles(molecule) for molecule in supplier if molecule and 6 <= molecule.GetNumAtoms() <= 20
        }
    rng = np.random.default_rng(0)
    solutes = rng.choice(sorted(smiles for smiles in small_molecules if "." not in smiles), SOLUTE_COUNT, replace=False)
    rows = [(a, b, _compute_additive_target(a, b) + rng.normal(0, NOISE_STD)) for a in solutes for b in SOLVENT_FACTORS]
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("solute", "solvent", "synthetic energy"), *rows])
    return f"Wrote {len(rows):,} synthetic rows"


def check_additive_effects(run: Path, split: str = "test") -> str:
    model, pairs, effect_pairs = graphtune.load(run), _load_pairs(run).select_split(split), []
    for solute, solvent in ((pairs.names[a], pairs.names[b]) for a, b in zip(pairs.first, pairs.second, strict=True)):
        for effect in model.explain(solute, solvent).pairs[0].effects:
            if effect.molecule == "first" and effect.groups == 1:
                edited_target = _compute_additive_target(effect.edited, solvent)
                effect_pairs.append((effect.effect, _compute_additive_target(solute, solvent) - edited_target))
    effects, expected = np.transpose(effect_pairs)
    return (
        f"{len(effect_pairs)} effects of single groups in {len(pairs)} rows (synthetic target): Pearson's r is "
        f"{np.corrcoef(effects, expected)[0, 1]:.3f}, and the slope {np.polyfit(expected, effects, 1)[0]:.2f}"
    )


def check_hydroxyl_effects(run: Path, split: str = "test") -> str:
    model, pairs, effect_pairs = graphtune.load(run), _load_pairs(run).select_split(split), []
    for solute in (pairs.names[i] for i in np.unique(pairs.first)):
        if oxygens := [[match[0]] for match in _find_matches(solute, HYDROXYL)]:
            explained = model.explain(solute, "O", "CCCCCC").pairs
            effects_by_atom = [
                {e.atoms[0]: e.effect for e in pair.effects if e.molecule == "first" and e.atoms in oxygens}
                for pair in explained
            ]
            effect_pairs += [(effects_by_atom[0][atom], effects_by_atom[1][atom]) for atom in effects_by_atom[0]]
    water, hexane = np.transpose(effect_pairs)
    return (
        f"{len(effect_pairs)} hydroxyl groups: the median effect is {np.median(water):.2f} in water and "
        f"{np.median(hexane):.2f} in hexane. It is negative in water for {np.mean(water < 0):.1%}, and less than half "
        f"that size in hexane for {np.mean(np.abs(hexane) < np.abs(water) / 2):.1%}"
    )


def check_untrained_gates(run: Path) -> str:
    network, pairs, pass_count = graphtune.load(run).gated_learner, _load_pairs(run), 0
    trained_checks = network.check_gates(pairs)
    network.gated_sides, branch = (0,), network.get_branch(0)
    for seed in range(1000, 1100):
        torch.manual_seed(seed)
        branch.gate = Gate(branch.compressed_dim, network.config.dim).eval()
        branch.gate.out.weight.data *= 30  # so that no gate fails merely because its scores are all equal
        pass_count += network.check_gates(pairs)[0]["harm"] > 0
    return f"{pass_count} of 100 untrained gates pass. The trained gates: {trained_checks}"


def time_explanation(run: Path) -> str:
    model = graphtune.load(run)
    start = time.process_time()
    explanation = model.explain(IMATINIB, ATORVASTATIN)
    explanation.svg()
    return f"{len(explanation.pairs[0].effects)} edits and the picture took {time.process_time() - start:.2f} s of CPU"


def _compute_additive_target(solute: str, solvent: str) -> float:
    return SOLVENT_FACTORS[solvent] * sum(x * len(_find_matches(solute, smarts)) for smarts, x in CONTRIBUTIONS.items())


def _find_matches(smiles: str, smarts: str) -> list[tuple[int, ...]]:
    return list(Chem.MolFromSmiles(smiles).GetSubstructMatches(Chem.MolFromSmarts(smarts)))


def _load_pairs(run: Path) -> Pairs:
    return Pairs.from_shards(Run(run).read_shards())


CHECKS = {
    "planted": check_planted_groups,
    "table": write_additive_table,
    "additive": check_additive_effects,
    "hydroxyl": check_hydroxyl_effects,
    "gates": check_untrained_gates,
    "speed": time_explanation,
}

if __name__ == "__main__":
    print(CHECKS[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:]))
