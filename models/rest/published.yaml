# Liu et al., NeurIPS 2023. A row is the initialisation and the functions.
wn18rr-v1: {metrics: [hits_at_10], rows: {single rnn: [0.9628], full rnn: [0.9255], single mlp: [0.9574]}}
wn18rr-v2: {metrics: [hits_at_10], rows: {single rnn: [0.9456], full rnn: [0.9070], single mlp: [0.9365]}}
wn18rr-v3: {metrics: [hits_at_10], rows: {single rnn: [0.7950], full rnn: [0.6876], single mlp: [0.7884]}}
wn18rr-v4: {metrics: [hits_at_10], rows: {single rnn: [0.9419], full rnn: [0.7949], single mlp: [0.9069]}}
fb237-v1: {metrics: [hits_at_10], rows: {single rnn: [0.7512], full rnn: [0.7171], single mlp: [0.7107]}}
fb237-v2: {metrics: [hits_at_10], rows: {single rnn: [0.9121], full rnn: [0.7929], single mlp: [0.9025]}}
fb237-v3: {metrics: [hits_at_10], rows: {single rnn: [0.9306], full rnn: [0.8925], single mlp: [0.9260]}}
fb237-v4: {metrics: [hits_at_10], rows: {single rnn: [0.9606], full rnn: [0.9122], single mlp: [0.9494]}}
nell-v1: {metrics: [hits_at_10], rows: {single rnn: [0.8800], full rnn: [0.8300], single mlp: [0.8300]}}
nell-v2: {metrics: [hits_at_10], rows: {single rnn: [0.9496], full rnn: [0.8613], single mlp: [0.9412]}}
nell-v3: {metrics: [hits_at_10], rows: {single rnn: [0.9679], full rnn: [0.9454], single mlp: [0.9641]}}
nell-v4: {metrics: [hits_at_10], rows: {single rnn: [0.9261], full rnn: [0.6826], single mlp: [0.9138]}}
