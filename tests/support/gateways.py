"""What stands in front of a demanding customer's receiver, nginx and an OAuth2 server, and in front of the service."""

import getpass
import os
import secrets
import shutil
import signal
import subprocess

import psutil
from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin, grants
from flask import Flask, request

from tests.support.basics import accepts, free_port, wait_for
from tests.support.receivers import HOST, answer

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    log_format seen '$msec $status $http_ratum_event_id $ssl_client_s_dn';
    access_log seen.log seen;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    limit_req_zone $server_port zone=all:1m rate=5r/s;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_certificate server.pem; ssl_certificate_key server.pem;
        {directives}
        # `return` would answer before limit_req has its say.
        location / {{ try_files /none @accept; }}
        location @accept {{ return 200 ok; }}
    }}
}}
"""


class Nginx:
    def __init__(self, folder, certificate, directives):
        self.port, self._log = free_port(), folder / "seen.log"
        self.url, self.address = f"https://{HOST}:{self.port}/hook", f"127.0.0.1:{self.port}"
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "nginx.conf").write_text(CONFIGURATION.format(port=self.port, directives=directives))
        self._process = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log"])
        wait_for(lambda: accepts(self.port))

    def seen(self):
        """Each request's time, status, event id and client."""
        return [line.split(maxsplit=3) for line in self._log.read_text().splitlines()]

    def stop(self):
        self._process.terminate()
        self._process.wait()


class Proxy:
    """Plain HTTP. `servers` is the inside of an upstream block, `locations` that of the server block."""

    CONFIGURATION = """
    daemon off; pid nginx.pid; error_log error.log;
    events {{}}
    http {{
        access_log off;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
        upstream webhooks {{ {servers} }}
        server {{ listen 127.0.0.1:{port}; {locations} }}
    }}
    """

    def __init__(self, folder, port, servers, locations):
        self._file, self._values, self.port = folder / "nginx.conf", {"port": port, "locations": locations}, port
        self._write(servers)
        as_this_user = f"user {getpass.getuser()};" if os.geteuid() == 0 else ""
        self._process = psutil.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log", "-g", as_this_user])
        wait_for(lambda: accepts(port))

    def _write(self, servers):
        self._file.write_text(self.CONFIGURATION.format(servers=servers, **self._values))

    def reload(self, servers):
        """Returns once the requests under the old list are finished."""
        old = self._process.children()
        self._write(servers)
        self._process.send_signal(signal.SIGHUP)
        wait_for(lambda: not set(old) & set(self._process.children()))

    def stop(self):
        self._process.terminate()
        self._process.wait()


class _Client(ClientMixin):
    def __init__(self, secret):
        self._secret = secret

    def check_client_secret(self, secret):
        return secret == self._secret

    def check_endpoint_auth_method(self, _method, _endpoint):
        return True

    def check_grant_type(self, grant_type):
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope):
        return scope or ""


class _Grant(grants.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ["client_secret_basic", "client_secret_post"]


class TokenServer:
    """Authlib's server side, behind one of a receiver's paths. Only the latest token is valid."""

    CLIENT_ID, SECRET = "shop:7", "s3cr+t/ü %41&="

    def __init__(self, receiver, host="login.hooks.test"):
        self.issued, self.forms, self.lifetime, self.valid = [], [], 3600, None
        app, client = Flask("tokens"), _Client(self.SECRET)
        server = AuthorizationServer(app, {self.CLIENT_ID: client}.get, lambda *_token: None)
        server.register_grant(_Grant)
        server.register_token_generator("default", self._new_token)

        @app.post("/token")
        def token():
            self.forms.append(request.form.to_dict())
            return server.create_token_response()

        self._app, self.hook = app, receiver.hook(self.answer, host)
        self.settings = {"token_url": self.hook.url, "client_id": self.CLIENT_ID, "client_secret": self.SECRET}

    def _new_token(self, **_grant):
        self.issued.append(secrets.token_urlsafe(6000))
        self.valid = self.issued[-1]
        return {"access_token": self.valid, "token_type": "Bearer", "expires_in": self.lifetime}

    def answer(self, asked):
        made = self._app.test_client().post("https://login/token", headers=dict(asked.headers), data=asked.body)
        return answer(made.status_code, made.data, ["Content-Type: application/json"])

    def gateway(self, asked):
        """A reply for the receiver. It echoes the token, as careless ones do."""
        given = asked.headers["Authorization"] or ""
        return answer(200 if given == f"Bearer {self.valid}" else 401, given.encode())
