global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: weir
    dns_sd_configs:
      - names: [gateway]
        type: A
        port: 9090
        refresh_interval: 5s
