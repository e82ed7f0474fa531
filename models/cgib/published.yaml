# Mean test scores from Lee et al., ICML 2023, Tables 1, 2, 4, 5 and 6.
# A row is a variant, or `concat` with its encoder. Similarity MSE is twice the printed figure.
absorption:
  metrics: [rmse]
  rows: {concat gcn: [25.75], concat gat: [26.19], concat mpnn: [24.43], concat gin: [24.92], cigin: [19.32],
         cgib: [17.87], cgib_cont: [18.11], cgib symmetric: [21.11], cgib_cont symmetric: [20.13]}
emission:
  metrics: [rmse]
  rows: {concat gcn: [31.87], concat gat: [30.90], concat mpnn: [30.17], concat gin: [32.31], cigin: [25.09],
         cgib: [24.44], cgib_cont: [23.90], cgib symmetric: [25.49], cgib_cont symmetric: [24.81]}
lifetime:
  metrics: [rmse]
  rows: {concat gcn: [0.866], concat gat: [0.859], concat mpnn: [0.802], concat gin: [0.829], cigin: [0.804],
         cgib: [0.796], cgib_cont: [0.771], cgib symmetric: [0.798], cgib_cont symmetric: [0.795]}
mnsol:
  metrics: [rmse]
  rows: {concat gcn: [0.675], concat gat: [0.731], concat mpnn: [0.682], concat gin: [0.669], cigin: [0.607],
         cgib: [0.568], cgib_cont: [0.538]}
freesolv:
  metrics: [rmse]
  rows: {concat gcn: [1.192], concat gat: [1.280], concat mpnn: [1.159], concat gin: [1.015], cigin: [0.905],
         cgib: [0.831], cgib_cont: [0.852]}
compsol:
  metrics: [rmse]
  rows: {concat gcn: [0.389], concat gat: [0.387], concat mpnn: [0.359], concat gin: [0.331], cigin: [0.308],
         cgib: [0.277], cgib_cont: [0.276]}
abraham:
  metrics: [rmse]
  rows: {concat gcn: [0.738], concat gat: [0.798], concat mpnn: [0.601], concat gin: [0.648], cigin: [0.411],
         cgib: [0.396], cgib_cont: [0.390]}
combisolv:
  metrics: [rmse]
  rows: {concat gcn: [0.672], concat gat: [0.662], concat mpnn: [0.568], concat gin: [0.595], cigin: [0.451],
         cgib: [0.428], cgib_cont: [0.422]}
zhangddi:
  metrics: [auroc, accuracy]
  rows: {concat gcn: [0.9164, 0.8331], concat gat: [0.9210, 0.8414], concat mpnn: [0.9234, 0.8456],
         concat gin: [0.9316, 0.8559], cigin: [0.9328, 0.8554], cgib: [0.9427], cgib_cont: [0.9378, 0.8636],
         cgib symmetric: [0.9474, 0.8688], cgib_cont symmetric: [0.9468]}
chchminer:
  metrics: [auroc, accuracy]
  rows: {concat gcn: [0.9471, 0.8736], concat gat: [0.9615, 0.8949], concat mpnn: [0.9625, 0.9002],
         concat gin: [0.9752, 0.9189], cigin: [0.9851, 0.9377], cgib: [0.9880, 0.9469], cgib_cont: [0.9884, 0.9452],
         cgib symmetric: [0.9826], cgib_cont symmetric: [0.9854]}
zhangddi cold:
  metrics: [auroc, accuracy]
  rows: {concat gcn: [0.6839, 0.6378], concat gat: [0.6999, 0.6441], concat mpnn: [0.7154, 0.6512],
         concat gin: [0.7274, 0.6616], cigin: [0.7402, 0.6681], cgib: [0.7459, 0.6765], cgib_cont: [0.7508, 0.6731],
         cgib symmetric: [0.7309], cgib_cont symmetric: [0.7417]}
chchminer cold:
  metrics: [auroc, accuracy]
  rows: {concat gcn: [0.7363, 0.6707], concat gat: [0.7572, 0.6877], concat mpnn: [0.7545, 0.6824],
         concat gin: [0.7463, 0.6780], cigin: [0.7923, 0.7156], cgib: [0.8114, 0.7247], cgib_cont: [0.8068],
         cgib symmetric: [0.8049], cgib_cont symmetric: [0.8151, 0.7429]}
aids:
  metrics: [mse, spearman, p_at_10]
  rows: {cgib: [0.001536, 0.899, 0.581], cgib_cont: [0.001520, 0.898, 0.574],
         cgib symmetric: [0.001550], cgib_cont symmetric: [0.001524]}
imdb:
  metrics: [mse, spearman, p_at_10]
  rows: {cgib: [0.000610, 0.931, 0.873], cgib_cont: [0.000578, 0.934, 0.877],
         cgib symmetric: [0.000642], cgib_cont symmetric: [0.000532]}
openssl:
  metrics: [auroc]
  rows: {cgib: [0.9481], cgib_cont: [0.9549]}
