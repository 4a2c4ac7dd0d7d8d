# A Spark job with an executor beside each data pod. It goes into OpenSearch's namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
  - rights.yaml
configMapGenerator:
  - name: shardflight-spark
    files: [executor.yaml, job.py, locality.py]
