import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('metrics', '0004_latest_points'),
        ('runs', '0012_tidying'),
    ]

    operations = [
        migrations.AlterField(
            model_name='chunk',
            name='attempt',
            field=models.ForeignKey(db_constraint=False, db_index=False, on_delete=django.db.models.deletion.DO_NOTHING, related_name='chunks', to='runs.attempt'),
        ),
    ]
