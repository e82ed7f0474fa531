"""The check that the installed RDKit computes the features that a model or a run was trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphtune.datasets.graphs.featuriser import FeatureSpec
from graphtune.errors import InputError

# Releases up to 0.3.0 stored no `probe_checksum`, and all locked this RDKit.
DEFAULT_RDKIT_VERSION = "2026.09.3"
# Keyed by the featuriser version, and by whether there are descriptors.
DEFAULT_PROBE_CHECKSUMS = {
    (1, False): "3b4f1604544adcb6",
    (2, False): "6048fff557807a12",
    (2, True): "07eba9cebbcaac09",
}


def get_molecule_features(spec: Mapping[str, Any]) -> FeatureSpec | None:
    """Return the `FeatureSpec` in the stored `spec`, or None if its inputs are not molecules."""
    fields = spec.get("features")
    if not isinstance(fields, Mapping) or "label_sizes" not in fields:
        return None
    features = FeatureSpec(**fields)
    return features if features.is_molecular else None


def get_probe_checksum(features: FeatureSpec) -> str:
    return features.probe_checksum or DEFAULT_PROBE_CHECKSUMS[features.version, bool(features.descriptors)]


def require_same_features(spec: Mapping[str, Any], path: Path) -> None:
    """Raise `InputError` if the installed RDKit gives other features than `spec`, which is stored in `path`."""
    if (features := get_molecule_features(spec)) is None:
        return
    from graphtune.datasets.graphs.molecules import MoleculeFeaturiser  # training from shards must not import RDKit

    installed = MoleculeFeaturiser(features.version, bool(features.descriptors)).features
    if installed.probe_checksum != get_probe_checksum(features):
        expected_version = features.rdkit_version or DEFAULT_RDKIT_VERSION
        raise InputError(
            f"{path} was trained on the features of RDKit {expected_version}, and the installed RDKit "
            f"{installed.rdkit_version} computes different ones. Run `pip install rdkit=={expected_version}`, "
            "or train a new model with another --out"
        )
