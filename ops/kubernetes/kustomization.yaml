apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [migration.yaml, server.yaml, worker.yaml]
images:
  - {name: handrail-app, newName: registry.example.com/your-app, newTag: "1"}
