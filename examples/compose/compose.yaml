# stepwatch, Prometheus and Grafana on one machine. See docs/kubernetes.md.
name: stepwatch

services:
  # Docker makes a missing host folder as root, and the daemon is not root.
  socket-folder:
    build: ../..
    entrypoint: [chown, "65532:65532", /run/stepwatch]
    user: "0:0"
    read_only: true
    cap_drop: [ALL]
    cap_add: [CHOWN]
    network_mode: none
    volumes:
      - /run/stepwatch:/run/stepwatch

  stepwatch:
    build: ../..
    command: [serve, --web.listen-address, ":10173", --config, /etc/stepwatch/stepwatch.yaml]
    depends_on:
      socket-folder:
        condition: service_completed_successfully
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ports: ["127.0.0.1:10173:10173"]
    volumes:
      - /run/stepwatch:/run/stepwatch
      # The folder, as a mounted file would not follow an editor's rename.
      - ./config:/etc/stepwatch:ro
    # Remove this on a machine with no NVIDIA GPU.
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu, utility] }

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../prometheus/rules:/etc/prometheus/rules:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../../grafana/dashboards:/var/lib/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
