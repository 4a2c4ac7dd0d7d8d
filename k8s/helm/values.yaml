# Adds the server to a release of the chart opensearch-project/opensearch that has data nodes.
# Helm replaces lists, so merge by hand those that you set too.
shardflight:
  image: shardflight:0.1.0

labels: {shardflight/server: data}

# The sidecar's hook, its drain, and a minute for the node to stop.
terminationGracePeriod: 500

topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {shardflight/server: data}

# The chart expands no template here: if you change clusterName or nodeGroup, change the Service's name too.
extraEnvs:
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - name: POD_NAMESPACE
    valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
  # Coordinators would otherwise dial the pod's IP address, which no certificate names.
  - name: node.attr.flight
    value: grpc+tls://$(POD_NAME).opensearch-cluster-master-headless.$(POD_NAMESPACE).svc:8815
  # Empty, and so not set, where the pod has no such label.
  - name: node.attr.zone
    valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}

opensearchLifecycle:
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

extraInitContainers: |
  - name: shardflight-engine
    image: {{ template "opensearch.dockerRegistry" . }}{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
    # It never fails, as that would keep the node from starting.
    command:
      - bash
      - -c
      - cp -Rf /usr/share/opensearch/{lib,modules,plugins,jdk,config} /mnt/engine || true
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

extraContainers: |
  # No probes: each could make the pod unready. The supervisor restarts the server inside the container.
  - name: shardflight
    image: {{ .Values.shardflight.image }}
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
        value: grpc+tls://$(POD_NAME).{{ template "opensearch.serviceName" . }}-headless.$(POD_NAMESPACE).svc:8815
      - name: SHARDFLIGHT_CLUSTER
        value: https://localhost:9200,https://{{ template "opensearch.serviceName" . }}.$(POD_NAMESPACE).svc:9200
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
      - name: {{ template "opensearch.uname" . }}
        mountPath: /mnt/data
        readOnly: true
      - {name: shardflight-engine, mountPath: /mnt/engine, readOnly: true}
      - {name: shardflight-state, mountPath: /var/lib/shardflight}
      - {name: shardflight-tmp, mountPath: /tmp}
      - {name: shardflight-secrets, mountPath: /etc/shardflight/secrets, readOnly: true}
      - {name: shardflight-tls, mountPath: /etc/shardflight/tls, readOnly: true}

extraVolumes:
  # Passing a sizeLimit would evict the pod, and a missing Secret that is not optional would hold it back.
  - {name: shardflight-engine, emptyDir: {}}
  - {name: shardflight-state, emptyDir: {}}
  - {name: shardflight-tmp, emptyDir: {}}
  - {name: shardflight-secrets, secret: {secretName: shardflight, optional: true}}
  - {name: shardflight-tls, secret: {secretName: shardflight-tls, optional: true}}
