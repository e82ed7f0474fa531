# Bevilacqua et al., ICLR 2022. A row is the variant, the base layer, the policy and the share of the bag.
hiv:
  metrics: [auroc]
  rows: {
    plain gin: [0.7558],
    ds gin edge_deleted 100%: [0.7643], ds gin edge_deleted 50%: [0.7629],
    ds gin edge_deleted 20%: [0.7657], ds gin edge_deleted 5%: [0.7782],
    ds gin node_deleted 100%: [0.7619], ds gin node_deleted 50%: [0.7723],
    ds gin node_deleted 20%: [0.7765], ds gin node_deleted 5%: [0.7826],
    ds gin ego 100%: [0.78], ds gin ego 50%: [0.7652],
    ds gin ego 20%: [0.7749], ds gin ego 5%: [0.7392],
    ds gin ego_plus 100%: [0.774], ds gin ego_plus 50%: [0.7691],
    ds gin ego_plus 20%: [0.7592], ds gin ego_plus 5%: [0.7346],
    dss gin edge_deleted 100%: [0.7703], dss gin edge_deleted 50%: [0.775],
    dss gin edge_deleted 20%: [0.7682], dss gin edge_deleted 5%: [0.7671],
    dss gin node_deleted 100%: [0.7663], dss gin node_deleted 50%: [0.7696],
    dss gin node_deleted 20%: [0.7623], dss gin node_deleted 5%: [0.7674],
    dss gin ego 100%: [0.7719], dss gin ego 50%: [0.7642],
    dss gin ego 20%: [0.7641], dss gin ego 5%: [0.7638],
    dss gin ego_plus 100%: [0.7678], dss gin ego_plus 50%: [0.7688],
    dss gin ego_plus 20%: [0.7693], dss gin ego_plus 5%: [0.7597]
  }
tox21:
  metrics: [auroc]
  rows: {
    plain gin: [0.7491],
    ds gin edge_deleted 100%: [0.7512], ds gin edge_deleted 50%: [0.7459],
    ds gin edge_deleted 20%: [0.7567], ds gin edge_deleted 5%: [0.7639],
    ds gin node_deleted 100%: [0.7534], ds gin node_deleted 50%: [0.7482],
    ds gin node_deleted 20%: [0.7566], ds gin node_deleted 5%: [0.7651],
    ds gin ego 100%: [0.7622], ds gin ego 50%: [0.7598],
    ds gin ego 20%: [0.7588], ds gin ego 5%: [0.7495],
    ds gin ego_plus 100%: [0.7639], ds gin ego_plus 50%: [0.7569],
    ds gin ego_plus 20%: [0.7584], ds gin ego_plus 5%: [0.7508],
    dss gin edge_deleted 100%: [0.7671], dss gin edge_deleted 50%: [0.764],
    dss gin edge_deleted 20%: [0.7631], dss gin edge_deleted 5%: [0.7684],
    dss gin node_deleted 100%: [0.7721], dss gin node_deleted 50%: [0.7692],
    dss gin node_deleted 20%: [0.7707], dss gin node_deleted 5%: [0.7654],
    dss gin ego 100%: [0.7745], dss gin ego 50%: [0.7637],
    dss gin ego 20%: [0.7747], dss gin ego 5%: [0.774],
    dss gin ego_plus 100%: [0.7795], dss gin ego_plus 50%: [0.7642],
    dss gin ego_plus 20%: [0.7645], dss gin ego_plus 5%: [0.767]
  }
exp:
  metrics: [accuracy]
  rows: {
    plain gin: [0.512],
    ds gin edge_deleted 100%: [1.0], ds gin edge_deleted 50%: [1.0],
    ds gin edge_deleted 20%: [1.0], ds gin edge_deleted 5%: [0.997],
    ds gin node_deleted 100%: [1.0], ds gin node_deleted 50%: [1.0],
    ds gin node_deleted 20%: [1.0], ds gin node_deleted 5%: [0.972],
    ds gin ego 100%: [1.0], ds gin ego 50%: [1.0],
    ds gin ego 20%: [0.999], ds gin ego 5%: [0.935],
    ds gin ego_plus 100%: [1.0], ds gin ego_plus 50%: [1.0],
    ds gin ego_plus 20%: [0.997], ds gin ego_plus 5%: [0.937],
    dss gin edge_deleted 100%: [1.0], dss gin edge_deleted 50%: [1.0],
    dss gin edge_deleted 20%: [1.0], dss gin edge_deleted 5%: [0.998],
    dss gin node_deleted 100%: [1.0], dss gin node_deleted 50%: [1.0],
    dss gin node_deleted 20%: [1.0], dss gin node_deleted 5%: [0.977],
    dss gin ego 100%: [1.0], dss gin ego 50%: [1.0],
    dss gin ego 20%: [1.0], dss gin ego 5%: [0.992],
    dss gin ego_plus 100%: [1.0], dss gin ego_plus 50%: [1.0],
    dss gin ego_plus 20%: [1.0], dss gin ego_plus 5%: [0.995]
  }
cexp:
  metrics: [accuracy]
  rows: {
    plain gin: [0.702],
    ds gin edge_deleted 100%: [1.0], ds gin edge_deleted 50%: [1.0],
    ds gin edge_deleted 20%: [0.999], ds gin edge_deleted 5%: [0.999],
    ds gin node_deleted 100%: [1.0], ds gin node_deleted 50%: [0.999],
    ds gin node_deleted 20%: [0.999], ds gin node_deleted 5%: [0.998],
    ds gin ego 100%: [1.0], ds gin ego 50%: [0.999],
    ds gin ego 20%: [0.968], ds gin ego 5%: [0.839],
    ds gin ego_plus 100%: [1.0], ds gin ego_plus 50%: [0.999],
    ds gin ego_plus 20%: [0.97], ds gin ego_plus 5%: [0.832],
    dss gin edge_deleted 100%: [1.0], dss gin edge_deleted 50%: [1.0],
    dss gin edge_deleted 20%: [1.0], dss gin edge_deleted 5%: [1.0],
    dss gin node_deleted 100%: [1.0], dss gin node_deleted 50%: [1.0],
    dss gin node_deleted 20%: [1.0], dss gin node_deleted 5%: [0.999],
    dss gin ego 100%: [1.0], dss gin ego 50%: [1.0],
    dss gin ego 20%: [1.0], dss gin ego 5%: [1.0],
    dss gin ego_plus 100%: [1.0], dss gin ego_plus 50%: [1.0],
    dss gin ego_plus 20%: [1.0], dss gin ego_plus 5%: [1.0]
  }
