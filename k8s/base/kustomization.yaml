# The coordinators, and who may reach them and the sidecars. It goes into OpenSearch's namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - coordinator.yaml
  - network-policy.yaml
