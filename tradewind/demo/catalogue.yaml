hosts:
  source:
    type: acquisition
    url: sftp://demo@127.0.0.1:{source}
    credentials: demo-login
    directory: /data/
    acquisition_frequency: 1m
  primary:
    type: dissemination
    url: sftp://demo@127.0.0.1:{primary}
    credentials: demo-login
    directory: /data/
  fallback:
    type: dissemination
    url: sftp://demo@127.0.0.1:{fallback}
    credentials: demo-login
    directory: /data/
destinations:
  DEMO:
    type: Time Critical
    reset_frequency: 30s
    hosts:
      source: 0
      primary: 1
      fallback: 2
