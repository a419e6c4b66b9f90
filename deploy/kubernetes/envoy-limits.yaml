domain: site
descriptors:
  - key: remote_address
    limit: 100/min burst 20
