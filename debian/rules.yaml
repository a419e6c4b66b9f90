# See penstock.yaml(5). After a change: penstock check /etc/penstock/rules.yaml, and then
# systemctl reload penstock. Proxy configurations are in /usr/share/doc/penstock/examples.
store: file:/var/lib/penstock/state
rules:
  - name: per-client
    limit: 600/min burst 100
