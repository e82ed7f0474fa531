# An AWS cluster: a small head, and spot GPU workers that scale from zero and back (docs/cluster.md).
# Edit the lines marked EDIT, run `make aws SSH_FROM=YOUR.PUBLIC.ADDRESS/32` once, then `ray up cluster.yaml`.
cluster_name: graphtune
auth_mode: token
max_workers: 4  # EDIT: the most GPU workers you will pay for
upscaling_speed: 4.0
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1  # EDIT: your region
  cache_stopped_nodes: false  # terminate idle nodes; a stopped one still costs its disk

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the search's driver and no trial
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      # `make aws` fills this in. Given no ID, Ray would create a group that opens SSH to the world.
      SecurityGroupIds: &groups [sg-unset]
      IamInstanceProfile: {Name: graphtune-head}  # from clusters/aws-setup.yaml
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    resources: {CPU: 4, GPU: 1}  # keep in step with InstanceType
    node_config:  # workers get no AWS rights
      InstanceType: g6.xlarge  # requested in each availability zone; g5.xlarge has the same resources
      ImageId: *image
      SecurityGroupIds: *groups
      InstanceMarketOptions: {MarketType: spot}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk

# The mounts install the libraries. Each search sends its own, current, code to the workers.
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
  # Ubuntu 24.04's own Python is 3.12. A new instance updates itself at first, and this cannot wait for that lock.
  - timeout 600 sh -c 'until sudo add-apt-repository -y ppa:deadsnakes/ppa; do sleep 5; done'
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y make python3.14-venv libxrender1 libxext6
  - make -C ~/graphtune setup PIP_FLAGS=--no-compile  # a node imports few of the files
  - grep -q graphtune/.venv ~/.bashrc || echo 'source ~/graphtune/.venv/bin/activate' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_worker_niceness=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_worker_niceness=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
    ray start --address=$RAY_HEAD_IP:6379
