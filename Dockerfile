FROM python:3.13-slim
COPY requirements.lock /tmp/
RUN pip install --no-cache-dir --requirement /tmp/requirements.lock
COPY . /tmp/source
RUN pip install --no-cache-dir --no-deps /tmp/source \
    && useradd --system --home-dir /var/lib/etlportal --create-home etlportal
USER etlportal
ENV ETLPORTAL_HOME=/var/lib/etlportal
VOLUME /var/lib/etlportal
EXPOSE 8000
CMD ["etlportal", "serve", "--host", "0.0.0.0"]
