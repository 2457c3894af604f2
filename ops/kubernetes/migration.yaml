apiVersion: batch/v1
kind: Job
metadata:
  name: handrail-migration
spec:
  ttlSecondsAfterFinished: 60 # a Job cannot be changed, so it makes way for the next release's
  template:
    metadata:
      labels: {app: handrail-migration}
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: handrail
          image: handrail-app
          command: [handrail, db, upgrade]
          envFrom:
            - secretRef: {name: handrail}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
