# See docs/kubernetes.md. To install: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [penstock.yaml]
labels:
  - pairs: {app.kubernetes.io/name: penstock}
    includeSelectors: true
images:
  - {name: penstock, newName: penstock, newTag: latest}  # the image that you have pushed
configMapGenerator:
  - name: penstock
    files: [rules.yaml, envoy-limits.yaml]
    options:
      disableNameSuffixHash: true  # A change then reloads the pods, and does not replace them.
