"""How to start an app of framework_apps.py in a real server."""


class InGunicorn:
    def words(self, port, workers):
        flags = ["--bind", f"127.0.0.1:{port}", "--workers", workers, "--threads", 4]
        return [self.program("gunicorn"), *flags, f"framework_apps:{self.app}()"]


class InUvicorn:
    def words(self, port, workers):
        flags = ["--host", "127.0.0.1", "--port", port, "--workers", workers, "--no-access-log"]
        flags += ["--lifespan", "off", "--factory"]
        return [self.program("uvicorn"), *flags, f"framework_apps:{self.app}"]
