"""The Conditional Graph Information Bottleneck (Lee et al., ICML 2023)."""
