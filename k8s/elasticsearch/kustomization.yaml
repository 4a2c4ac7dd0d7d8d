# Elasticsearch with its sidecars and coordinators. First apply what `../make-secrets.sh NS DIR elasticsearch` writes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster.yaml
  - ../base
secretGenerator:
  - name: shardflight-roles
    files: [roles.yml]
    options: {disableNameSuffixHash: true}
patches:
  - target: {kind: Deployment, name: shardflight}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/env/2/name, value: SHARDFLIGHT_CLUSTER}
      - op: replace
        path: /spec/template/spec/containers/0/env/2/value
        value: https://search-es-http.$(POD_NAMESPACE).svc:9200
