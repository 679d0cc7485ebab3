apiVersion: site.test/v1
kind: Widget
metadata: {name: first, namespace: site}
