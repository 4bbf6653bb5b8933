# One scoring run on a cluster of its own, which grows from no workers and is deleted at the end.
# Set the image, the command and the MLflow server. docs/clusters.md has the steps.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tars-nightly
spec:
  # Add --device cuda to use the GPU workers in place of the CPU ones.
  entrypoint: tars score --config s3://acme/nightly.yaml
  # A retry carries on where the last try stopped.
  backoffLimit: 3
  activeDeadlineSeconds: 79200
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams:
        # No work is placed here, so that the driver always has its cores.
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: &image example.com/acme/tars:0.1.0
              env:
                # Without a server, the record of each run goes with the head.
                - {name: MLFLOW_TRACKING_URI, value: "https://mlflow.example.com"}
              # The object store's keys, unless the pods have a role.
              envFrom: &credentials
                - secretRef: {name: tars-storage, optional: true}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "8", memory: 16Gi}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
