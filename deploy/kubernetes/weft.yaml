# One weftd on each GPU node. Pods on that node reach it by TLS at the node's address, port 7410.
#
#   kubectl create namespace weft
#   kubectl -n weft create secret tls weft-tls --cert server.crt --key server.key
#   kubectl -n weft apply -f deploy/kubernetes/weft.yaml
#   kubectl -n weft exec POD -- weft token create --tenant training
apiVersion: v1
kind: ConfigMap
metadata:
  name: weft
data:
  weft.yaml: |
    listen: ["0.0.0.0:7410", "health:0.0.0.0:7412"]
    tls: {certificate: /etc/weft-tls/tls.crt, key: /etc/weft-tls/tls.key}
    web: {listen: "0.0.0.0:7411"}
    admins: {users: [7411]} # The image's user, whom `kubectl exec` is.
    unlisted_users: refuse
    defaults:
      quotas: {device_memory: 20GiB, host_memory: 48GiB, disk: 50GiB}
    tenants:
      training: {weight: 4}
      serving: {priority: urgent}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weft
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: weft}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weft}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      # 30 s to drain, 20 s to suspend, and 550 s to save the tenants' 100 GiB of `disk` at 200 MB/s.
      # Raise it with their quotas.
      terminationGracePeriodSeconds: 600
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet makes a hostPath as root's.
        - name: own-state
          image: weft
          imagePullPolicy: IfNotPresent
          command: [chown, "7411:7411", /var/lib/weft]
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/weft}
      containers:
        - name: weftd
          image: weft # Built from deploy/Dockerfile; put your registry's name here, and above.
          imagePullPolicy: IfNotPresent
          args: [--config, /etc/weft/weft.yaml, --devices, cuda, --drain-seconds, "30"]
          ports:
            - {name: grpc, containerPort: 7410, hostPort: 7410}
            - {name: health, containerPort: 7412}
            - {name: web, containerPort: 7411}
          # The kubelet's probes can't speak TLS, so they have a port that serves nothing else.
          startupProbe:
            grpc: {port: 7412}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 7412}
          livenessProbe:
            grpc: {port: 7412}
            periodSeconds: 20
          resources:
            limits:
              nvidia.com/gpu: 1 # As many as a node has.
              memory: 160Gi # weftd sizes its budgets by this. Five eighths of it are for data.
          securityContext:
            runAsUser: 7411
            runAsGroup: 7411
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/weft, readOnly: true}
            - {name: tls, mountPath: /etc/weft-tls, readOnly: true}
            - {name: state, mountPath: /var/lib/weft}
            - {name: sockets, mountPath: /run/weft}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: weft}}
        - {name: tls, secret: {secretName: weft-tls}}
        - {name: state, hostPath: {path: /var/lib/weft, type: DirectoryOrCreate}}
        - {name: sockets, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
