kind: endpoint
