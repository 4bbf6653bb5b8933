# A CPU head and spot GPU workers on AWS, for `ray up cluster.yaml` from this checkout. docs/clusters.md has the steps.
cluster_name: tars
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-east-1
  availability_zone: us-east-1a,us-east-1b,us-east-1c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No work is placed here, so that the driver always has its cores.
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      IamInstanceProfile: {Name: tars-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      # Ray gives workers no role of its own accord, and they read and write S3 themselves.
      IamInstanceProfile: {Name: tars-worker}
      BlockDeviceMappings: *disk

file_mounts:
  ~/tars: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  # At first boot, unattended upgrades may hold apt's locks for minutes.
  - >-
    for try in $(seq 90); do
    test -x ~/venv/bin/pip && break;
    (sudo apt-get update && sudo apt-get install -y python3-venv && python3 -m venv ~/venv) || sleep 10;
    done; test -x ~/venv/bin/pip
  - ~/venv/bin/pip install --constraint ~/tars/constraints.txt ~/tars boto3
  # At the top, because the rest of that file is skipped by shells that are not interactive.
  - grep -q venv/bin ~/.bashrc || sed -i '1i export PATH=$HOME/venv/bin:$PATH' ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # Jobs inherit this. Put your tracking server here: left empty, runs and models stay on the head and go with it.
  - >-
    export MLFLOW_TRACKING_URI="";
    ulimit -n 65536;
    ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
