import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from modelfleet.clouds.azure import repairs


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_threads_may_meet_in_the_first_use_of_a_replys_class():
    from azure.ai.ml._restclient.arm_ml_service import models

    repairs.apply()
    base = models.OnlineDeployment
    kinds = [type(f"Fresh{n}", (base,), {"__module__": base.__module__}) for n in range(200)]
    together, usual = Barrier(8), sys.getswitchinterval()

    def capacity(kind):
        together.wait(10)
        return kind({"sku": {"name": "Default", "capacity": 2}}).sku.capacity

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert set(pool.map(capacity, [kind for kind in kinds for _ in range(8)])) == {2}
    finally:
        sys.setswitchinterval(usual)
