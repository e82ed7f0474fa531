"""The built-in families, each with the import path of its `Family` class.

A stored run or model names a learner by its key here, so that it cannot name code to import.
"""

# The learners that any molecule search can blend.
BLEND_LEARNERS = {
    "cgib": "graphtune.models.cgib.family:CgibFamily",
    "descriptors": "graphtune.models.pairs.family:DescriptorFamily",
    "fingerprint": "graphtune.models.pairs.family:FingerprintFamily",
    "boosting": "graphtune.models.pairs.family:BoostingFamily",
}
PAIR_LEARNERS = BLEND_LEARNERS | {
    "model": "graphtune.models.pairs.family:UserFamily",
    "esan": "graphtune.models.esan.family:EsanFamily",
}
FAMILIES = PAIR_LEARNERS | {
    "rest": "graphtune.models.rest.family:RestFamily",
    "prodigy": "graphtune.models.prodigy.family:ProdigyFamily",
    "adapter": "graphtune.models.adapter.family:AdapterFamily",
}
