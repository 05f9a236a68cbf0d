# The monitor of the publisher db1. For another, replace db1 throughout. See docs/deploy.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: walsoak-db1
  labels:
    app.kubernetes.io/name: walsoak
    app.kubernetes.io/component: monitor
    app.kubernetes.io/instance: db1
spec:
  replicas: 1
  # With --publication, a second pod would need a second slot and walsender.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: walsoak
      app.kubernetes.io/component: monitor
      app.kubernetes.io/instance: db1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: walsoak
        app.kubernetes.io/component: monitor
        app.kubernetes.io/instance: db1
    spec:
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
            - watch
            - service=publisher
            - --max-outage=off
            - --metrics-addr=0.0.0.0:9932
          env:
            - name: PGSERVICEFILE
              value: /etc/walsoak/pg_service.conf
          ports:
            - name: metrics
              containerPort: 9932
          # /health answers while the publisher is down, which is when the metrics matter most.
          readinessProbe:
            httpGet:
              path: /health
              port: metrics
          livenessProbe:
            httpGet:
              path: /health
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          # There is no limit on CPU, because throttling would be measured as lag.
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 256Mi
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
      volumes:
        - name: connection
          secret:
            secretName: walsoak-db1
            defaultMode: 0440
---
# Scraping this name keeps the label `instance`, and so each alert, the same from pod to pod.
apiVersion: v1
kind: Service
metadata:
  name: walsoak-db1
  labels:
    app.kubernetes.io/name: walsoak
    app.kubernetes.io/component: monitor
    app.kubernetes.io/instance: db1
spec:
  selector:
    app.kubernetes.io/name: walsoak
    app.kubernetes.io/component: monitor
    app.kubernetes.io/instance: db1
  ports:
    - name: metrics
      port: 9932
      targetPort: metrics
