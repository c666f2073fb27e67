apiVersion: v2
name: chartwise
description: Fit, version and serve local probability models, projections and discriminants.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
