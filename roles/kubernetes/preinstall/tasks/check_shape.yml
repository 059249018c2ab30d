---
# The installer runs this, and so does every run, because `git checkout` can change the release under the link.
- name: Check that this Kubespray restarts API servers and signs for them only in ways that the shim takes over
  ansible.builtin.assert:
    that:
      - kubernetes_restarts | map(attribute='name', default='') | reject('in', kubernetes_ours | map(attribute='name') | list) | list == []
      - kubernetes_topics | difference(kubernetes_ours | map(attribute='listen') | list) == []
      - kubernetes_tasks | map('to_json') | select('match', kubernetes_restart_pattern) | list == []
      - kubernetes_tasks | map('to_json') | select('search', 'phase certs apiserver') | reject('search', 'not kube_external_ca_mode') | list == []
    fail_msg: >-
      the role control-plane or preinstall of {{ kubernetes_kubespray }} has changed so that it could restart all API servers at once,
      or undo a rotation. hint: use a release in docs/support.md, or run `make uninstall`
    quiet: true
  vars:
    kubernetes_restart_pattern: '(?=.*kube-apiserver).*(\bstopp\b|\brmp\b|\brm -f|\bp?kill\b|crictl\W+(stop|rm)\b)'
    kubernetes_upstream: ["{{ kubernetes_kubespray }}/roles/kubernetes/control-plane", "{{ kubernetes_kubespray }}/roles/kubernetes/preinstall"]
    kubernetes_ours: "{{ query('file', role_path ~ '/kubespray/handlers/main.yml', role_path ~ '/../control-plane/kubespray/handlers/main.yml')
      | map('from_yaml') | flatten }}"
    kubernetes_handlers: "{{ query('file', *query('fileglob', *kubernetes_upstream | map('regex_replace', '$', '/handlers/*.yml')))
      | map('from_yaml') | flatten }}"
    kubernetes_restarts: "{{ kubernetes_handlers | zip(kubernetes_handlers | map('to_json'))
      | selectattr('1', 'match', kubernetes_restart_pattern) | map('first') | list }}"
    kubernetes_topics: "{{ kubernetes_restarts | map(attribute='listen', default=[]) | flatten }}"
    # pre-upgrade.yml waits for manifests of a name that no release has had for years.
    kubernetes_tasks: "{{ query('file', *query('fileglob', *kubernetes_upstream | map('regex_replace', '$', '/tasks/*.yml'))
      | reject('search', '/pre-upgrade.yml$')) | select('search', 'apiserver') | map('from_yaml') | flatten }}"
  run_once: true # noqa: run-once[task]
