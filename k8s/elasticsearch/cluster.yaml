# A cluster of Elastic's operator (ECK), with the same sidecar as ../sidecar gives OpenSearch.
apiVersion: elasticsearch.k8s.elastic.co/v1
kind: Elasticsearch
metadata:
  name: search
spec:
  version: 9.1.4
  http:
    tls:
      certificate: {secretName: elasticsearch-tls}
  auth:
    roles: [{secretName: shardflight-roles}]
    fileRealm: [{secretName: shardflight-user}]
  nodeSets:
    - name: data
      count: 3
      config:
        # Coordinators would otherwise dial the pod's IP address, which no certificate names.
        node.attr.flight: grpc+tls://${POD_NAME}.search-es-data.${NAMESPACE}.svc:8815
      podTemplate:
        metadata:
          labels: {shardflight/server: data}
        spec:
          # The sidecar's hook, its drain, and the operator's three minutes for the node to stop.
          terminationGracePeriodSeconds: 620
          topologySpreadConstraints:
            - topologyKey: topology.kubernetes.io/zone
              maxSkew: 1
              whenUnsatisfiable: ScheduleAnyway
              labelSelector:
                matchLabels: {shardflight/server: data}
          initContainers:
            - name: shardflight-engine
              # The operator gives it the node's image. It never fails, as that would keep the node from starting.
              command:
                - bash
                - -c
                - cp -Rf /usr/share/elasticsearch/{lib,modules,plugins,jdk,config} /mnt/engine || true
              resources:
                requests: {cpu: 100m, memory: 512Mi}
                limits: {cpu: "1", memory: 512Mi}
              securityContext:
                runAsNonRoot: true
                runAsUser: 1000
                runAsGroup: 1000
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              volumeMounts:
                - {name: shardflight-engine, mountPath: /mnt/engine}
          containers:
            - name: elasticsearch
              lifecycle:
                # The node stays up while a lease holds it. Status 28 is a server too busy to answer.
                preStop:
                  exec:
                    command:
                      - bash
                      - -c
                      - |
                        while ((SECONDS < 430)); do
                          leases=$(curl --silent --max-time 10 --noproxy '*' http://127.0.0.1:9815/leases)
                          [[ $? == 28 || $leases == [1-9]* ]] || break
                          sleep 1
                        done
                        # The operator's own hook, which this one replaces.
                        exec /mnt/elastic-internal/scripts/pre-stop-hook-script.sh
            # No probes: each could make the pod unready. The supervisor restarts the server inside the container.
            - name: shardflight
              image: shardflight:0.1.0
              command:
                - python
                - -m
                - flight_server.supervisor
                - --memory-limit=$(MEMORY_LIMIT)
                - --health=http://127.0.0.1:9815/healthz
                - --
              args: [shardflight-server, serve]
              env:
                - name: POD_NAME
                  valueFrom: {fieldRef: {fieldPath: metadata.name}}
                - name: POD_NAMESPACE
                  valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
                - name: MEMORY_LIMIT
                  valueFrom: {resourceFieldRef: {resource: limits.memory}}
                - {name: SHARDFLIGHT_ROLE, value: data}
                - name: SHARDFLIGHT_ADVERTISE
                  value: grpc+tls://$(POD_NAME).search-es-data.$(POD_NAMESPACE).svc:8815
                - name: SHARDFLIGHT_CLUSTER
                  value: https://localhost:9200,https://search-es-http.$(POD_NAMESPACE).svc:9200
                - {name: SHARDFLIGHT_CLUSTER_USER, value: shardflight}
                - {name: SHARDFLIGHT_CLUSTER_PASSWORD_FILE, value: /etc/shardflight/secrets/password}
                - {name: SHARDFLIGHT_CLUSTER_CA, value: /etc/shardflight/secrets/cluster-ca.crt}
                - {name: SHARDFLIGHT_SECRET_FILE, value: /etc/shardflight/secrets/secret}
                - {name: SHARDFLIGHT_AUTH, value: "true"}
                - {name: SHARDFLIGHT_TLS_CERT, value: /etc/shardflight/tls/tls.crt}
                - {name: SHARDFLIGHT_TLS_KEY, value: /etc/shardflight/tls/tls.key}
                - {name: SHARDFLIGHT_PEER_CA, value: /etc/shardflight/tls/ca.crt}
                - {name: SHARDFLIGHT_LISTEN, value: "grpc+tls://0.0.0.0:8815"}
                - {name: SHARDFLIGHT_ADMIN, value: "0.0.0.0:9815"}
                - {name: SHARDFLIGHT_STATE_DIR, value: /var/lib/shardflight}
                - {name: SHARDFLIGHT_DRAIN_TIMEOUT, value: "300"}
                # The default would be the machine's cores.
                - name: SHARDFLIGHT_THREADS
                  valueFrom: {resourceFieldRef: {resource: limits.cpu}}
                - {name: SHARDFLIGHT_ENGINE_HOME, value: /mnt/engine}
                - {name: SHARDFLIGHT_DATA_PATH, value: /mnt/data}
                - {name: SHARDFLIGHT_ACCELERATION_BUDGET, value: "4096"}
              ports:
                - {name: flight, containerPort: 8815}
                - {name: flight-admin, containerPort: 9815}
              lifecycle:
                # Only this server knows of reads of its node over REST, and it does not wait for them after SIGTERM.
                preStop:
                  exec: {command: [shardflight-server, wait-drained, --timeout, "120"]}
              resources:
                requests: {cpu: 500m, memory: 3Gi, ephemeral-storage: 6Gi}
                limits: {cpu: "2", memory: 3Gi}
              securityContext:
                runAsNonRoot: true
                runAsUser: 1000
                runAsGroup: 1000
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              volumeMounts:
                - name: elasticsearch-data
                  mountPath: /mnt/data
                  readOnly: true
                - {name: shardflight-engine, mountPath: /mnt/engine, readOnly: true}
                - {name: shardflight-state, mountPath: /var/lib/shardflight}
                - {name: shardflight-tmp, mountPath: /tmp}
                - {name: shardflight-secrets, mountPath: /etc/shardflight/secrets, readOnly: true}
                - {name: shardflight-tls, mountPath: /etc/shardflight/tls, readOnly: true}
          volumes:
            # Passing a sizeLimit would evict the pod, and a missing Secret that is not optional would hold it back.
            - {name: shardflight-engine, emptyDir: {}}
            - {name: shardflight-state, emptyDir: {}}
            - {name: shardflight-tmp, emptyDir: {}}
            - {name: shardflight-secrets, secret: {secretName: shardflight, optional: true}}
            - {name: shardflight-tls, secret: {secretName: shardflight-tls, optional: true}}
