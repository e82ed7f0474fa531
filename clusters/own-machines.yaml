# Your own Linux machines, over SSH (docs/cluster.md). Each needs Python 3.14, its venv module,
# make and rsync. Run `ray up clusters/own-machines.yaml` from the checkout.
cluster_name: graphtune-own
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10  # EDIT
  worker_ips: [192.0.2.11, 192.0.2.12]  # EDIT

auth:
  ssh_user: me  # EDIT
  ssh_private_key: ~/.ssh/graphtune  # EDIT: a key for these machines only, since the head gets a copy

# `ray up` reads every file of a mount to hash it, even an excluded one, so .venv and runs are in no mount.
file_mounts:
  ~/graphtune/.python-version: .python-version
  ~/graphtune/Makefile: Makefile
  ~/graphtune/README.md: README.md
  ~/graphtune/pyproject.toml: pyproject.toml
  ~/graphtune/requirements.lock: requirements.lock
  ~/graphtune/datasets: datasets
  ~/graphtune/graphtune: graphtune
  ~/graphtune/models: models
  ~/graphtune/search_spaces: search_spaces
  ~/graphtune/tuner: tuner
rsync_exclude: [__pycache__]

setup_commands:
  - make -C ~/graphtune setup PIP_FLAGS=--no-compile  # a node imports few of the files
  - grep -q graphtune/.venv ~/.bashrc || echo 'source ~/graphtune/.venv/bin/activate' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Under Ray's default autoscaler, this provider's workers never start.
  - >-
    RAY_enable_autoscaler_v2=0 RAY_worker_niceness=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_worker_niceness=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled ray start --address=$RAY_HEAD_IP:6379
