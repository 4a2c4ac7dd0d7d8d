apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardflight
spec:
  podSelector:
    matchExpressions: [{key: shardflight/server, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8815}, {port: 9200}]
      from:
        - podSelector:
            matchExpressions: [{key: shardflight/server, operator: Exists}]
    - ports: [{port: 8815}]
      from:
        - podSelector:
            matchLabels: {shardflight/client: "true"}
        - namespaceSelector:
            matchLabels: {shardflight/client: "true"}
    - ports: [{port: 9815}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
---
# The policy above closes every other port of a data pod, so this one opens OpenSearch's again.
# Policies add up: leave it out if yours already say who may reach OpenSearch.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shardflight-opensearch-ports
spec:
  podSelector:
    matchLabels: {shardflight/server: data}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 9200}, {port: 9300}, {port: 9600}]
