# A whole configuration for a Prometheus that watches one node. The alerts go by these two job names.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: launcherd
    # Made by `launcherctl key add prometheus`. Remove both `authorization` lines if the gateway has no keys.
    authorization: {type: Bearer, credentials_file: launcherd.key}
    static_configs:
      - targets: ["127.0.0.1:8000"]

  - job_name: launcherd-workers
    http_sd_configs:
      # Spell the address as above: it becomes the workers' `instance`.
      - url: http://127.0.0.1:8000/metrics/targets
        authorization: {type: Bearer, credentials_file: launcherd.key} # Prometheus 2.42 has no default type here
        refresh_interval: 15s
