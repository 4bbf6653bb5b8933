# Starts rayjob.yaml anew at two each night. Install it with `kubectl apply --kustomize kubernetes`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tars-schedule
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tars-schedule
rules:
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tars-schedule
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tars-schedule}
subjects:
  - {kind: ServiceAccount, name: tars-schedule}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tars-nightly
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: tars-schedule
          restartPolicy: Never
          containers:
            - name: submit
              # Any image whose entry point is kubectl.
              image: example.com/acme/kubectl:1.34
              # It deletes last night's RayJob, if there is one, and creates tonight's.
              args: [replace, --force, --cascade=foreground, --filename=/job/rayjob.yaml]
              volumeMounts:
                - {name: job, mountPath: /job}
          volumes:
            - name: job
              configMap: {name: tars-rayjob}
