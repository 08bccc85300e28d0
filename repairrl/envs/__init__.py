"""The case studies' environments. Importing this package registers them with Gymnasium.

>>> import gymnasium
>>> env = gymnasium.make("repairrl.envs:repairrl/Minepump-v0", variant="deployment")
"""

from gymnasium import register

for _name, _module in (("Minepump", "minepump"), ("Seaquest", "seaquest")):
    _entry = f"repairrl.envs.{_module}:{_name}Env"
    register(f"repairrl/{_name}-v0", _entry)
    register(f"repairrl/{_name}Deployment-v0", _entry, kwargs={"variant": "deployment"})
register("repairrl/Flight-v0", "repairrl.envs.flight:FlightEnv")
