# Adds the server to a StatefulSet of data nodes. For Helm's releases, see ../helm.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: statefulset.yaml
replacements:
  - source:
      kind: StatefulSet
      name: opensearch-cluster-master
      fieldPath: spec.template.spec.containers.[name=opensearch].image
    targets:
      - select: {kind: StatefulSet, name: opensearch-cluster-master}
        fieldPaths: ["spec.template.spec.initContainers.[name=shardflight-engine].image"]
