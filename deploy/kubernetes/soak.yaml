# A soak, which WRITES LOAD to the publisher in the Secret walsoak-soak. See docs/deploy.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: walsoak-soak
  labels:
    app.kubernetes.io/name: walsoak
    app.kubernetes.io/component: soak
spec:
  # Each pod is a run of its own, with its own tables, publication and slot. Keep these two equal.
  completions: 3
  parallelism: 3
  completionMode: Indexed
  # A load that a WAL guard stopped must stay stopped. The other pods go on to their own verdicts.
  backoffLimitPerIndex: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: walsoak
        app.kubernetes.io/component: soak
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      # It takes up to 30 s to finish reading, and up to 2 minutes to clean up.
      terminationGracePeriodSeconds: 180
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: walsoak
          image: registry.example/walsoak:0.1.0
          args:
            - run
            - service=publisher
            - --workload=mixed
            - --duration=12h
            - --metrics-addr=0.0.0.0:9932
            - --report=/runs/run.json
          env:
            - name: PGSERVICEFILE
              value: /etc/walsoak/pg_service.conf
          ports:
            - name: metrics
              containerPort: 9932
          readinessProbe:
            httpGet:
              path: /health
              port: metrics
          # There is no limit on CPU, because throttling would be measured as lag.
          resources:
            requests:
              cpu: 500m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: connection
              mountPath: /etc/walsoak
              readOnly: true
            - name: runs
              mountPath: /runs
      volumes:
        - name: connection
          secret:
            secretName: walsoak-soak
            defaultMode: 0440
        - name: runs
          emptyDir: {}
---
# This name resolves to the address of each pod, for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: walsoak-soak
  labels:
    app.kubernetes.io/name: walsoak
    app.kubernetes.io/component: soak
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: walsoak
    app.kubernetes.io/component: soak
  ports:
    - name: metrics
      port: 9932
      targetPort: metrics
