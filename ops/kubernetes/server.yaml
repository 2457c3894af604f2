apiVersion: apps/v1
kind: Deployment
metadata:
  name: handrail-server
spec:
  replicas: 2
  selector:
    matchLabels: {app: handrail-server}
  template:
    metadata:
      labels: {app: handrail-server}
    spec:
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: handrail
          image: handrail-app
          command: [handrail, serve, --host, 0.0.0.0, --port, "8000"]
          envFrom:
            - secretRef: {name: handrail}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: handrail
spec:
  selector: {app: handrail-server}
  ports:
    - {port: 80, targetPort: http}
