# A Ray cluster under KubeRay, whose runs have pods as their sandboxes. See docs/how-to/kubernetes.md.
# KubeRay's CRD accepts it, but it has never been run.
#
# Apply sandboxes.yaml first, and make the two secrets. Replace the image with one that you built from the Dockerfile.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rollhouse-sandboxes
  namespace: rollhouse
data:
  kubernetes.yaml: |
    in_cluster: true
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rollhouse
  namespace: rollhouse
spec:
  # The one in constraints.txt, which the image has.
  rayVersion: "2.61.0"
  authOptions: {mode: token, secretName: ray-token}
  headGroupSpec:
    # A run's driver is here. It needs no GPU.
    rayStartParams: {disable-usage-stats: "true"}
    template:
      spec:
        serviceAccountName: rollhouse
        securityContext: &user {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
        containers:
          - name: ray
            image: &image registry.example.org/rollhouse:latest
            env: &variables
              - {name: ROLLHOUSE_KUBERNETES, value: /etc/rollhouse/kubernetes.yaml}
              # What an actor started, such as an inference server, ends with it.
              - {name: RAY_process_group_cleanup_enabled, value: "1"}
              - {name: RAY_worker_niceness, value: "0"}
            envFrom: &store
              - secretRef: {name: artifact-store}
            resources:
              limits: {cpu: "8", memory: 32Gi}
            volumeMounts: &mounts
              - {name: settings, mountPath: /etc/rollhouse, readOnly: true}
              - {name: home, mountPath: /data}
        volumes: &volumes
          - {name: settings, configMap: {name: rollhouse-sandboxes}}
          # For the model's files.
          - {name: home, emptyDir: {}}
  workerGroupSpecs:
    - groupName: gpus
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: rollhouse
          securityContext: *user
          containers:
            - name: ray
              image: *image
              env: *variables
              envFrom: *store
              resources:
                limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
              volumeMounts: *mounts
          volumes: *volumes
