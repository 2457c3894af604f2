apiVersion: apps/v1
kind: Deployment
metadata:
  name: handrail-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: handrail-worker}
  template:
    metadata:
      labels: {app: handrail-worker}
    spec:
      terminationGracePeriodSeconds: 45
      shareProcessNamespace: true # the supervisor could not kill a worker that is process 1
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: handrail
          image: handrail-app
          command: [handrail, worker, --grace, 30s]
          envFrom:
            - secretRef: {name: handrail}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 512Mi}
          # No liveness probe: a database outage would restart every worker, and the supervisor kills one that is stuck.
          readinessProbe:
            exec: {command: [handrail, doctor, --probe]}
            periodSeconds: 30
            timeoutSeconds: 15
