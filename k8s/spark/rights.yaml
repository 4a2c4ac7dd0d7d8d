apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardflight-spark
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardflight-spark
rules:
  - apiGroups: [""]
    resources: [pods, configmaps]
    verbs: [get, list, watch, create, patch, update, delete, deletecollection]
  # When it stops, Spark deletes those with its own label.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims]
    verbs: [list, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardflight-spark
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shardflight-spark}
subjects:
  - {kind: ServiceAccount, name: shardflight-spark}
