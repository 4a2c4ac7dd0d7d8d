# What an operator with a StatefulSet of their own writes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - opensearch.yaml
  - ../../../k8s/base
components:
  - ../../../k8s/sidecar
