"""Certificates made with the openssl program, as users' own authorities make them."""

import datetime
import itertools
import subprocess

ELLIPTIC = ("-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256")
LOCAL = "subjectAltName=DNS:localhost,IP:127.0.0.1"
_serials = itertools.count(0x1000)


def rsa(bits):
    return ("-algorithm", "RSA", "-pkeyopt", f"rsa_keygen_bits:{bits}")


def openssl(*arguments, text=None):
    command = ["openssl", *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def moment(seconds_from_now):
    time = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds_from_now)
    return time.strftime("%Y%m%d%H%M%SZ")


class Authority:
    """Its files are `folder`/ca.crt and ca.key, which are made unless they are there."""

    def __init__(self, folder, parent=None, key=ELLIPTIC):
        self.folder, self.crt, self.key = folder, folder / "ca.crt", folder / "ca.key"
        self.chain = ""
        if parent is not None:
            parent.issue(folder / "ca", f"/CN={folder.name}", "basicConstraints=CA:TRUE", key=key)
            self.chain = self.crt.read_text()
        elif not self.crt.exists():
            folder.mkdir()
            openssl("genpkey", *key, "-out", self.key)
            subject = f"/CN={folder.name}"
            openssl(
                "req", "-x509", "-key", self.key, "-subj", subject, "-days", 90, "-out", self.crt
            )

    def issue(self, stem, subject, *extensions, key=ELLIPTIC, digest="sha256", life=(-60, 5e6)):
        """Writes `stem`.key and `stem`.crt, and ca.crt if there is none. Returns their folder."""
        folder = stem.parent
        folder.mkdir(exist_ok=True)
        openssl("genpkey", *key, "-out", f"{stem}.key")
        added = [word for extension in extensions for word in ("-addext", extension)]
        request = openssl("req", "-new", "-key", f"{stem}.key", "-subj", subject, *added)
        signed = openssl(
            *("x509", "-req", "-CA", self.crt, "-CAkey", self.key, f"-{digest}"),
            *("-set_serial", next(_serials), "-copy_extensions", "copy"),
            *("-not_before", moment(life[0]), "-not_after", moment(life[1])),
            text=request,
        )
        stem.with_suffix(".crt").write_text(signed + self.chain)
        if not (folder / "ca.crt").exists():
            (folder / "ca.crt").write_text(self.crt.read_text())
        return folder

    def revocation_list(self, *revoked, life=(-60, 5e6), digest="sha256"):
        index, config = self.folder / "index.txt", self.folder / "ca.cnf"
        index.write_text("")
        config.write_text(f"[ca]\ndefault_ca=own\n[own]\ndatabase={index}\nunique_subject=no\n")
        common = ("ca", "-config", config, "-cert", self.crt, "-keyfile", self.key, "-md", digest)
        for certificate in revoked:
            openssl(*common, "-revoke", certificate)
        dates = ("-crl_lastupdate", moment(life[0]), "-crl_nextupdate", moment(life[1]))
        return openssl(*common, "-gencrl", *dates)
