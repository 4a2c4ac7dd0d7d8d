apiVersion: batch/v1
kind: Job
metadata:
  name: shardflight-spark
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {shardflight/client: "true"}
    spec:
      restartPolicy: Never
      serviceAccountName: shardflight-spark
      enableServiceLinks: false
      containers:
        - name: driver
          image: shardflight-spark:0.1.0
          command: [/opt/spark/bin/spark-submit]
          args:
            - --master=k8s://https://kubernetes.default.svc
            - --deploy-mode=client
            - --jars=local:///opt/shardflight/shardflight-spark.jar
            - --conf=spark.driver.host=$(POD_IP)
            - --conf=spark.kubernetes.namespace=$(POD_NAMESPACE)
            - --conf=spark.kubernetes.driver.pod.name=$(POD_NAME)
            - --conf=spark.kubernetes.container.image=$(EXECUTOR_IMAGE)
            - --conf=spark.kubernetes.executor.podTemplateFile=/opt/job/executor.yaml
            - --conf=spark.executor.instances=$(EXECUTORS)
            - --conf=spark.executor.cores=2
            # The executors' addresses must be known before the read is planned.
            - --conf=spark.scheduler.minRegisteredResourcesRatio=1
            - --conf=spark.scheduler.maxRegisteredResourcesWaitingTime=300s
            # The password travels inside tasks.
            - --conf=spark.authenticate=true
            - --conf=spark.network.crypto.enabled=true
            - --conf=spark.ui.enabled=false
            - /opt/job/job.py
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: EXECUTOR_IMAGE, value: "shardflight-spark:0.1.0"}
            - {name: EXECUTORS, value: "3"}
            - {name: INDEX, value: first}
            - {name: SHARDFLIGHT_URI, value: "grpc+tls://shardflight.$(POD_NAMESPACE).svc:8815"}
            - {name: SHARDFLIGHT_CA, value: /etc/shardflight/ca.crt}
            - name: SHARDFLIGHT_USER
              valueFrom: {secretKeyRef: {name: shardflight-reader, key: user}}
            - name: SHARDFLIGHT_PASSWORD
              valueFrom: {secretKeyRef: {name: shardflight-reader, key: password}}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 185
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: job, mountPath: /opt/job, readOnly: true}
            - {name: ca, mountPath: /etc/shardflight, readOnly: true}
      volumes:
        - {name: job, configMap: {name: shardflight-spark}}
        - name: ca
          secret:
            secretName: shardflight-tls
            items: [{key: ca.crt, path: ca.crt}]
