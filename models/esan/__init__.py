"""ESAN: a graph as a bag of subgraphs (Bevilacqua et al., ICLR 2022)."""
