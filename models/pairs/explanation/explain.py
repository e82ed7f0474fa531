"""A saved model's predictions for some molecules, each with its effects and its gate's scores."""

from graphtune.datasets.graphs.molecules import parse_smiles
from graphtune.datasets.graphs.solvents import resolve_solvent_name
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError, quote_text
from graphtune.models.pairs.explanation.effects import ExplanationRequest, SmilesTuple
from graphtune.models.pairs.explanation.gate import get_gate_state
from graphtune.models.pairs.explanation.records import PairExplanation
from graphtune.models.pairs.learners.contract import GatedLearner

MAX_PARTNERS = 50
PREDICTION_COLUMNS = ("prediction", "lower", "upper", "probability")


def explain_molecules(
    request: ExplanationRequest, gated_learner: GatedLearner | None, molecules: SmilesTuple
) -> list[PairExplanation]:
    """`molecules` are one molecule or those of one mixture, or else a first molecule and its partners."""
    molecules = tuple(map(resolve_solvent_name, molecules))  # atom indices refer to these SMILES
    predictor, cases = request.predictor, _build_smiles_tuples(request.predictor.spec, molecules)
    predictions = predictor.predict(request.build_input(cases))
    checks = predictor.ensemble.metadata.gates
    if error := next(filter(None, predictions["error"]), None):
        raise InputError(error)
    suffix = f"_{predictor.spec.targets[request.target_index]}" if predictor.spec.targets else ""
    columns = {name: predictions[name + suffix] for name in PREDICTION_COLUMNS if name + suffix in predictions}
    explanations = []
    for row, (case, (reference, effects)) in enumerate(zip(cases, request.compute_effects(cases), strict=True)):
        (pair,) = predictor.iterate_valid_pairs(request.build_input([case]))
        atom_counts = [*(parse_smiles(smiles).GetNumAtoms() for smiles in case), 0]  # a single molecule has no second
        first, second = (
            gated_learner.score_atoms(pair, side) if gated_learner and checks[side] else [None] * atom_count
            for side, atom_count in enumerate(atom_counts[:2])
        )
        explanations.append(
            PairExplanation(
                smiles=case,
                **{name: column[row] for name, column in columns.items()},
                novelty=predictions.get("novelty" + suffix, predictions["novelty"])[row],
                warning=predictions["warning"][row],
                reference=reference,
                effects=effects,
                first=first,
                second=second,
                gates=[get_gate_state(check) for check in checks],
                transform=predictor.spec.transform,
            )
        )
    return explanations


def get_target_index(spec: PairSpec, name: str | None) -> int:
    if name is not None and name not in spec.target_names:
        raise InputError(f"--target {quote_text(name)} is not one of {', '.join(map(quote_text, spec.target_names))}")
    return 0 if name is None else spec.target_names.index(name)


def _build_smiles_tuples(spec: PairSpec, molecules: SmilesTuple) -> list[SmilesTuple]:
    first, *partners = molecules
    if spec.components or spec.single:
        if len(molecules) != len(spec.molecule_names):
            expected = f"a SMILES for each of {', '.join(map(quote_text, spec.molecule_names))}"
            raise InputError(f"give {'one SMILES' if spec.single else expected}")
        return [molecules]
    if not 1 <= len(partners) <= MAX_PARTNERS:
        raise InputError(f"give between 1 and {MAX_PARTNERS} partners")
    return [(first, partner) for partner in partners]
