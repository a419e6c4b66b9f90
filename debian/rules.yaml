# See penstock.yaml(5). After a change: penstock check /etc/penstock/rules.yaml, and then
# systemctl reload penstock. Proxy configurations are in /usr/share/doc/penstock/examples.
store: file:/var/lib/penstock/state
# With this, `penstock top` and `penstock bans` show addresses, which are then kept on the disk.
#name_clients: true
rules:
  - name: per-client
    limit: 600/min burst 100
