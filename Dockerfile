FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md LICENSE /tmp/goalward/
COPY src /tmp/goalward/src
COPY workflows /tmp/goalward/workflows
COPY activities /tmp/goalward/activities
RUN pip install --no-cache-dir --constraint /tmp/goalward/constraints.txt '/tmp/goalward[a2a,anthropic,bedrock,google,login,mcp,notify,postgres]' \
    && rm -rf /tmp/goalward \
    && useradd --create-home --uid 1000 goalward

USER 1000
WORKDIR /home/goalward
ENV PYTHONUNBUFFERED=1
# Copy your agents here, and name their file in GOALWARD_APP:
# COPY app.py .

ENTRYPOINT ["goalward"]
CMD ["worker"]
