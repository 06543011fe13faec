import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    dependencies = [
        ('datasets', '0003_reading'),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name='dataset',
            name='archived',
            field=models.DateTimeField(help_text='When it was archived, if it is.', null=True),
        ),
        migrations.AddField(
            model_name='dataset',
            name='binned',
            field=models.DateTimeField(help_text='When it was put in the bin, if it is there.', null=True),
        ),
        migrations.AddField(
            model_name='dataset',
            name='binned_by',
            field=models.ForeignKey(db_index=False, null=True, on_delete=django.db.models.deletion.PROTECT, related_name='+', to=settings.AUTH_USER_MODEL),
        ),
        migrations.AddField(
            model_name='dataset',
            name='last_deleted_version',
            field=models.PositiveIntegerField(db_default=0),
        ),
    ]
