"""The paper's explanation: whether a CGIB network's gate may be shown, and the notes that accompany it."""

GATE_SCOPE_NOTE = (
    "The gate belongs to the search's best CGIB network alone. The saved model's predictions do not use it."
)
UNSHADED_REASONS = {
    "dead": "this gate failed its check against untrained gates",
    "unchecked": "this gate was never checked against untrained gates",
    "absent": "the network has no gate for this molecule (--set symmetric=true trains one)",
}


def get_gate_state(check: dict[str, float] | None) -> str:
    if check is None:
        return "absent"
    if not check["harm"]:
        return "dead"
    # Models of formats 1 and 2 record a comparison with random atoms, which most untrained gates pass too.
    return "working" if "untrained" in check else "unchecked"
