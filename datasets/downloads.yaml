# The pinned address and SHA-256 of each file that can be downloaded.
chchminer/ChChMiner_test.csv:
  url: https://raw.githubusercontent.com/isjakewong/MIRACLE/f0c701d505b2c365f8e4beb86286dfb35eebe697/MIRACLE/datachem/ChChMiner_test.csv
  sha256: "b9602b5fdd86d8e7177a74caaecab568f737704c4479a2179e68cd62c5a2d5ee"
chchminer/ChChMiner_train.csv:
  url: https://raw.githubusercontent.com/isjakewong/MIRACLE/f0c701d505b2c365f8e4beb86286dfb35eebe697/MIRACLE/datachem/ChChMiner_train.csv
  sha256: "59fc2dd35e9e0e5373b24c35bdf60a3907786c6e100d77104e7a67d5a04d9a8e"
chchminer/ChChMiner_valid.csv:
  url: https://raw.githubusercontent.com/isjakewong/MIRACLE/f0c701d505b2c365f8e4beb86286dfb35eebe697/MIRACLE/datachem/ChChMiner_valid.csv
  sha256: "0f1b8fbc11dd2163c4be7326ddf7b1b00e54bcd1e5c40bbc193e45a6c5212be3"
chromophore/DB_for_chromophore_Sci_Data_rev02.csv:
  url: https://raw.githubusercontent.com/learningmatter-mit/uvvisml/72b2a3ea391f39b8300cefeafd71cae340634740/uvvisml/data/original/joung/DB_for_chromophore_Sci_Data_rev02.csv
  sha256: "931948b68bc090afc8c067fe294ed6d62352c6df1a72ddfdca24edf323fb2726"
combisolu/CombiSolu-Exp.csv:
  url: https://raw.githubusercontent.com/chemprop/chemprop-workshop-acs-fall2023/53a590f83a252a3dd35cfe8a4e1e4db2bcad4d9d/data/CombiSolu-Exp.csv
  sha256: "f060db4cf08c7a6161492a0dbadcffb8a260933e9db6251196f182f7bf99d7fc"
combisolv/CombiSolv-Exp-8780.csv:
  url: https://raw.githubusercontent.com/su-group/SolvBERT/77706db56a15403a93a8b9b3083bd385976e1ba0/solv-bert/data/CombiSolv-Exp-8780.csv
  sha256: "984172a8b2229e96be34e84c59b84a17221dd92762a6ef1adb18a46daa5bc6ee"
combisolv/abraham.csv:
  url: https://raw.githubusercontent.com/LiLanQi/GIB_DS/4b66dad82985e5b6d54fbf8466caf4bb59eed706/MolecularInteraction/data/raw/AP_dataset.csv
  sha256: "2463520ef8239e6e7bf4f08254554b1d6d4bc96b6a4ecb423446e5a00c808863"
combisolv/compsol.csv:
  url: https://raw.githubusercontent.com/LiLanQi/GIB_DS/4b66dad82985e5b6d54fbf8466caf4bb59eed706/MolecularInteraction/data/raw/CB_dataset.csv
  sha256: "89e538a3bd8558b652d0dc6ab239511cc7d9cbd6e4945cbcca1ed9ba92167a87"
combisolv/freesolv.csv:
  url: https://raw.githubusercontent.com/LiLanQi/GIB_DS/4b66dad82985e5b6d54fbf8466caf4bb59eed706/MolecularInteraction/data/raw/FS_dataset.csv
  sha256: "f5173482b1319e0348ab517990edfa4a6525eec2abf8b548cae077f82c87d3f9"
drugbank_ddi/Drugbank.txt:
  url: https://raw.githubusercontent.com/yueyu1030/SumGNN/6331f16e19d68536d9c2dae7ae7f518fb8e881ae/data/drugbank/Drugbank.txt
  sha256: "3ab864ab8395c515c5d9e0018ced9b255ebf9046e47104836605d7d67db96bb8"
drugbank_ddi/drug_smiles.csv:
  url: https://raw.githubusercontent.com/kanz76/SSI-DDI/23e958f65f59f689edea8d68a38f944c6d18dc96/data/drug_smiles.csv
  sha256: "85e5e33ec5a49ceb1bf097ccb50129e4808fd9574dbd8626e70ea7e47d009fd3"
zhangddi/drug_drug_matrix.csv:
  url: https://raw.githubusercontent.com/zw9977129/drug-drug-interaction/6fc2e96a9e98d2d6c343dee27367c7ec3027c00e/dataset/drug_drug_matrix.csv
  sha256: "8d4671b0e625a8c89483f0712dadc4531bafa45d3227a697acfb6c4082b0afd6"
zhangddi/drug_list_zhang.csv:
  url: https://raw.githubusercontent.com/isjakewong/MIRACLE/f0c701d505b2c365f8e4beb86286dfb35eebe697/MIRACLE/datachem/drug_list_zhang.csv
  sha256: "4276e5cd3e9c9de3ba03526ff9dcf5c2c70114157c95032b14dd4cedb36656f9"
fb15k237/entity2text.tsv:
  url: https://raw.githubusercontent.com/yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/FB15k-237/entity2text.txt
  sha256: "16beedcfad3d32696e8b0b98cfa0f5eeb144f5142225f227a64fd9ce37447da5"
fb15k237/test.tsv:
  url: https://raw.githubusercontent.com/yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/FB15k-237/test.tsv
  sha256: "5711cf41623ceb4eacc50eb6108a3ca6565c7492e3caaf82a3e355cc660d1574"
fb15k237/train.tsv:
  url: https://raw.githubusercontent.com/yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/FB15k-237/train.tsv
  sha256: "6e4c2782169af21e9743f3b1d200886f5d595bf6bc504ec1351720949c5cdfae"
fb15k237/valid.tsv:
  url: https://raw.githubusercontent.com/yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/FB15k-237/dev.tsv
  sha256: "cf6309010852f6a8d47a45df830a426415d1ee6f7a3970a8376ff1fb81db4a5c"
moleculenet/HIV.csv:
  url: https://raw.githubusercontent.com/GLambard/Molecules_Dataset_Collection/beb35cd0b76db5adef6cb1fa55807e4cd309aaed/originals/HIV.csv
  sha256: "54713c3205055055ea4214e8c4b0d22d93af7e54ad2c48f4edc866e161e57262"
moleculenet/tox21.csv:
  url: https://raw.githubusercontent.com/GLambard/Molecules_Dataset_Collection/beb35cd0b76db5adef6cb1fa55807e4cd309aaed/originals/tox21.csv
  sha256: "7d7e7facd853a63e79ddce4e9c3fcb7a0d83a1c300b603031c0f2c64fbe77761"
zinc12k/indexes_train_val_test.csv:
  url: https://raw.githubusercontent.com/datamol-io/graphium/c420872927d0ea111684c4a60b32879edcc0a493/ZINC_bench_gnn/indexes_train_val_test.csv
  sha256: "0fe4cc95b12ddbb373f6886e1dafec14bfb22ea774f5cd0c0559d59a18cbb5d8"
zinc12k/smiles_score.csv:
  url: https://raw.githubusercontent.com/datamol-io/graphium/c420872927d0ea111684c4a60b32879edcc0a493/ZINC_bench_gnn/smiles_score.csv
  sha256: "f83841cea054f4a83db6ac3c6320ce0ccca3409a861f26b9b5c42e16c9e50518"
