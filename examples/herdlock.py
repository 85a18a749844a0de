"""A Herdlock client on Python's standard library. It reads HERDLOCK_URL and HERDLOCK_TOKEN."""
import contextlib, json, os, secrets, threading, time, types, urllib.error, urllib.request

def call(route, timeout, **body):
    request = urllib.request.Request(f"{os.environ['HERDLOCK_URL'].rstrip('/')}/v1/{route}", json.dumps(body).encode())
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['HERDLOCK_TOKEN']}")
    request.add_header("User-Agent", "herdlock-python")
    try:
        with urllib.request.urlopen(request, timeout=timeout) as response:
            return json.load(response)
    except urllib.error.HTTPError as refusal:
        return json.load(refusal)

@contextlib.contextmanager
def lock(key, wait=30, ttl=10):
    """Holds the key, and renews it. Work must stop once `lease.held()` is false. Times are in seconds."""
    id, ended, until = secrets.token_hex(16), threading.Event(), 0

    def ask(route, timeout, **options):
        nonlocal until
        sent = time.monotonic()
        reply = call(route, timeout, key=key, id=id, **options)
        if "validForMs" in reply: until = sent + 0.95 * reply["validForMs"] / 1000 - 0.02
        if reply["status"] == "not_held": ended.set()
        return reply

    def held():
        if time.monotonic() >= until: ended.set()  # A lease that may have lapsed stays lost.
        return not ended.is_set()

    def renew():
        while not ended.wait(ttl / 4) and held():
            with contextlib.suppress(Exception): ask("renew", ttl / 4)  # The next renewal may get through.

    try:
        grant = ask("acquire-for-me", wait + 10, waitMs=round(wait * 1000), ttlMs=round(ttl * 1000))
        if grant["status"] != "locked": raise RuntimeError(f"{grant['status']}: {grant['message']}")
        threading.Thread(target=renew, daemon=True).start()
        yield types.SimpleNamespace(fence=grant["fence"], held=held)
        if not held(): raise RuntimeError(f"lease_lost: The lock on {key!r} was lost.")
    finally:  # This also gives up a wait that was interrupted. If it fails, the lease runs out.
        ended.set()
        with contextlib.suppress(Exception): ask("release", 5)
